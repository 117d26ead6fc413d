"""One adapter for each wire protocol, and the HTTP client that they share."""
