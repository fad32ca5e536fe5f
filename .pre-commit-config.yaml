# The quick part of `make lint`, with the versions that pyproject.toml pins. `make hooks` sets it up.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types_or: [python, pyi]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types_or: [python, pyi]
      - id: cython-lint
        name: cython-lint
        entry: .venv/bin/cython-lint
        language: system
        types: [cython]
      - id: clang-format
        name: clang-format
        entry: .venv/bin/clang-format -i
        language: system
        files: \.(h|c|cpp|cu)$
