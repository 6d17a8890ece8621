- id: bide-check
  name: bide check (YAML)
  description: Find the loops that will starve their siblings, and the steps that an eviction would kill.
  entry: bide check --quiet --skip-others
  language: python
  types: [yaml]
  # One call gets all the files, so that references between them resolve.
  require_serial: true

- id: bide-check-python
  name: bide check (Hera and Flyte modules)
  description: The same for Python modules. They are imported, so this uses the project's own environment.
  entry: bide check --quiet --skip-others
  language: system
  types: [python]
  files: (^|/)workflows?(/|\.py$)
  require_serial: true
