"""The transcript of a conversation, shared by the Chats and Plugins views."""
