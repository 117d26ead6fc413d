"""The window's commands, from which its menus, shortcuts, palette and help are built."""
