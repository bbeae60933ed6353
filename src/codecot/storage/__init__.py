"""Files on disk: writing them safely, versioned manifests, locked folders and reading rows."""
