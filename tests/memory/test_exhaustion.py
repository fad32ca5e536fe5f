"""Caches give way before an allocation fails, and are sized for the process's own limit."""

import pytest

from interop.core.host_memory import usable_bytes
from tests.support import prompt_frees, run_script

MIB = 1 << 20


def test_the_caches_are_emptied_before_any_allocation_fails():
    script = """
        import resource, interop
        from interop import formats, memory
        from tests.formats.support import proto
        from tests.support import limit_address_space
        other, many = memory.allocator("pool", max_cached_bytes=1 << 30), 3 << 20
        view, text = interop.empty(many, "uint8"), ["x" * (24 << 20)]
        formats.from_tensor_proto(proto("string", [1]))
        memory.allocator("shared")
        actions = {
            "small": lambda: [interop.empty(500_000, "uint8") for _ in range(50)],
            "aligned": lambda: interop.empty(8 * many, "uint8", allocator="aligned"),
            "another pool": lambda: interop.empty(8 * many, "uint8", allocator=other),
            "shared": lambda: interop.empty(8 * many, "uint8", allocator="shared"),
            "strings": lambda: interop.empty(many, "string"),
            "text": lambda: interop.asarray(text, dtype="string"),
            "decoded": lambda: formats.from_tensor_proto(proto("string", [many])),
        }
        for name, action in actions.items():
            memory.trim()
            interop.empty(32 << 20, "uint8")
            assert memory.stats()["cpu"].cached_bytes >= 32 << 20
            limit_address_space(4 << 20)
            try:
                action()
            except MemoryError:
                print(name)
            resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
    """
    printed = run_script(script, environment=prompt_frees())
    assert printed == ""


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 64 * MIB, "memory.max": 99 * MIB}),
        ("0::/", {"memory.max": 99 * MIB, "memory.high": 64 * MIB}),
        ("3:cpu:/x\n2:memory:/docker/c", {"memory/memory.limit_in_bytes": 64 * MIB}),
    ],
    ids=["an ancestor's", "a container's", "version 1"],
)
def test_the_lowest_limit_of_the_cgroups_counts(groups, files, tmp_path):
    assert usable_bytes(tmp_path) > 99 * MIB
    contents = {f"sys/fs/cgroup/{name}": limit for name, limit in files.items()}
    for name, content in (contents | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert usable_bytes(tmp_path) == 64 * MIB
