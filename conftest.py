from conformance.errors import require_linux

require_linux()
pytest_plugins = ["conformance.plugin"]
