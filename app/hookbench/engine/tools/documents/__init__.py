"""Text extraction from attachments and HTML pages."""
