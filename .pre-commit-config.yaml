# The hooks run the tools of the active environment, as mypy needs the package's dependencies:
#   pip install --editable ".[dev]" && pre-commit install
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --fix --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: system
        types_or: [python, markdown]
        require_serial: true
      - id: mypy
        name: mypy
        entry: mypy
        language: system
        types: [python]
        # A change in one file can break another, so mypy checks all that pyproject.toml lists.
        pass_filenames: false
