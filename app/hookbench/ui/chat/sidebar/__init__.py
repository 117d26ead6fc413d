"""The sidebar that lists and searches chats."""
