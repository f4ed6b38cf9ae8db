"""The HTTP server of the daemon, and the transport that receives records from it.

Start at `server.py`. Its routes serve read-only requests from the models in memory, and queue the records that are to
be learned for `http_transport.py`.
"""
