"""A repository on the Hugging Face hub. Its files go through huggingface_hub's own cache."""

import contextlib
import errno
import glob
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from interop.checkpoint.addresses import Address, Store
from interop.checkpoint.files import File, LocalFile
from interop.checkpoint.paths import DISTRIBUTED_METADATA, USUAL_NAMES, unsharded_name
from interop.checkpoint.remote import failures
from interop.errors import (
    ArgumentError,
    DownloadError,
    InteropError,
    MissingFileError,
    MissingFrameworkError,
)

_OPTIONS = ("token", "cache_dir", "endpoint", "local_files_only")
_USUAL = {*USUAL_NAMES, *USUAL_NAMES.values(), DISTRIBUTED_METADATA}
_FORM = "hf://OWNER/NAME, and then @REVISION and /FOLDER or /FILE if need be"


def address_of(url: str, options: Mapping[str, Any]) -> Address:
    try:
        from huggingface_hub import get_cached_repo_tree, parse_hf_uri  # noqa: F401
    except ImportError:
        raise MissingFrameworkError(
            "hf:// addresses need a recent huggingface_hub; run pip install 'tensor-interop[hub]'"
        ) from None
    for name in options.keys() - _OPTIONS:
        raise ArgumentError(
            f"for the hub, storage_options has no {name!r}; it takes {', '.join(_OPTIONS)}"
        )
    uri = None
    with contextlib.suppress(ValueError):
        uri = parse_hf_uri(url)
    if uri is None or uri.type == "bucket" or "?" in url:
        raise ArgumentError(f"an address on the hub has the form {_FORM}")
    return Address(_Commit(uri, options), uri.path_in_repo)


class _Commit(Store):
    """The revision is looked up once, so a push during a load cannot mix two commits' files."""

    def __init__(self, uri: Any, options: Mapping[str, Any]) -> None:
        from huggingface_hub import HfApi, constants

        kind = "" if uri.type == "model" else f"{uri.type}s/"
        self._root = f"hf://{kind}{uri.id}{f'@{uri.revision}' if uri.revision else ''}"
        self._api = HfApi(options.get("endpoint"), options.get("token"))
        self._is_offline = bool(options.get("local_files_only") or constants.HF_HUB_OFFLINE)
        cache = Path(options.get("cache_dir") or constants.HF_HUB_CACHE).expanduser()
        self._repository = {"repo_id": uri.id, "repo_type": uri.type, "cache_dir": cache}
        with self._translating():
            self._commit = self._api.resolve_revision(
                **self._repository, revision=uri.revision, local_files_only=self._is_offline
            ).resolved
            folder = "--".join([f"{uri.type}s", *uri.id.split("/")])
            self._snapshot = cache / folder / "snapshots" / self._commit
            self._is_listed, self._keys = self._list()

    def _list(self) -> tuple[bool, set[str]]:
        """Whether the commit's files are known, and those, or else the ones in the cache."""
        from huggingface_hub import errors, get_cached_repo_tree

        with contextlib.suppress(errors.CachedRepoTreeNotFoundError):
            tree = get_cached_repo_tree(**self._repository, revision=self._commit)
            return True, {file.path for file in tree}
        if not self._is_offline:
            name, kind = self._repository["repo_id"], self._repository["repo_type"]
            try:
                return True, set(
                    self._api.list_repo_files(name, repo_type=kind, revision=self._commit)
                )
            except Exception:
                if not self._snapshot.is_dir():  # Or, as in other libraries, the cache serves.
                    raise
        cached = filter(Path.is_file, self._snapshot.rglob("*"))
        return False, {str(path.relative_to(self._snapshot)) for path in cached}

    @contextlib.contextmanager
    def _translating(self) -> Iterator[None]:
        """A file is served from a signed address, which the library's messages quote."""
        from huggingface_hub import errors

        try:
            yield
        except InteropError:
            raise
        except errors.GatedRepoError:
            why = "it is gated; accept its terms on its page, and log in with `hf auth login`"
            raise DownloadError(f"{self._root}: {why}") from None
        except errors.RepositoryNotFoundError:
            why = "No such repository (if it is private, log in with `hf auth login`)"
            raise MissingFileError(errno.ENOENT, why, self._root) from None
        except errors.RevisionNotFoundError:
            raise MissingFileError(errno.ENOENT, "No such revision", self._root) from None
        except (errors.RevisionResolutionError, errors.LocalEntryNotFoundError):
            raise self._not_cached("") from None
        except Exception as error:
            if isinstance(error, OSError) and error.filename:
                raise  # The cache's disk is full, or cannot be written.
            response = getattr(error, "response", None)
            why = (
                failures.describe(error)
                if response is None
                else failures.describe_status(response.status_code)
            )
            raise DownloadError(f"{self._root}: {why}") from None

    def _not_cached(self, key: str) -> DownloadError:
        why = "offline mode is on" if self._is_offline else "the hub cannot be reached"
        return DownloadError(f"{self.label(key)}: it is not in the cache, and {why}")

    def label(self, key: str) -> str:
        return f"{self._root}/{key}" if key else self._root

    def is_file(self, key: str) -> bool:
        return key in self._keys

    def names_in(self, key: str) -> Sequence[str]:
        prefix = f"{key}/" if key else ""
        inside = [path.removeprefix(prefix) for path in self._keys if path.startswith(prefix)]
        names = sorted({path.partition("/")[0] for path in inside})
        # What happens to be in the cache, such as one variant, must not pass for the model.
        if not self._is_listed and _USUAL.isdisjoint(map(unsharded_name, names)):
            raise self._not_cached(key)
        return names

    def prepare(self, keys: Sequence[str]) -> None:
        absent = [key for key in keys if not (self._snapshot / key).is_file()]
        if absent and (self._is_offline or not self._is_listed):
            raise self._not_cached(absent[0])
        # Unlike hf_hub_download, it keeps the list of the commit's files for use offline.
        if patterns := [glob.escape(key) for key in absent if key in self._keys]:
            with self._translating():
                self._api.snapshot_download(
                    **self._repository, revision=self._commit, allow_patterns=patterns
                )

    def open(self, key: str) -> File:
        self.prepare([key])
        return LocalFile(self._snapshot / key)
