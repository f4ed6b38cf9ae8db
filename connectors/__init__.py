"""The library's interfaces: file readers, the command line, the report and the daemon."""
