"""The window's commands. A test compares their shortcuts with the table in docs/window.md."""

from collections.abc import Callable
from functools import partial

from hookbench.ui.commands import help as help_dialogs
from hookbench.ui.commands.command import Command, Menus
from hookbench.ui.settings.dialog import PAGES, THEMES
from hookbench.ui.trace.panel import TracePanel
from hookbench.ui.widgets.controls import Callback
lazy from hookbench.ui.plugins.page import PluginPage
lazy from hookbench.ui.window import MainWindow


def build_menus(window: MainWindow) -> Menus:
    return {
        "File": _build_file_menu(window),
        "Chat": _build_chat_menu(window),
        "Prompt": _build_prompt_menu(window),
        "View": _build_view_menu(window),
        "Help": _build_help_menu(window),
    }


def _build_file_menu(window: MainWindow) -> list[list[Command]]:
    sidebar = window.chat_page.sidebar

    def open_new_chat() -> None:
        window.show_view("chats")
        window.chat_page.open_chat("")

    def save_page() -> None:
        if window.current_view == "plugins":
            window.plugin_page.editor.save_function()
        else:
            window.policy_page.save_policy()

    def can_save() -> bool:
        return window.current_view == "policy" or _is_editing(window)

    return [
        [Command("New chat", open_new_chat, "Ctrl+N")],
        [Command("Save", save_page, "Ctrl+S", can_save, is_local=True)],
        [
            Command(
                "Export the chat as Markdown…",
                sidebar.export_chat,
                "Ctrl+Shift+E",
                lambda: window.current_view == "chats" and sidebar.current_chat,
            ),
            Command(
                "Export the trace…",
                _wrap_trace_action(window, TracePanel.export_trace),
                "Ctrl+E",
                lambda: window.live_chat,
            ),
            Command("Import a trace…", _wrap_trace_action(window, TracePanel.import_trace)),
        ],
        [
            Command(
                f"Settings: {title}…",
                partial(window.show_view, page),
                "Ctrl+," if index == 0 else "",
            )
            for index, (page, title) in enumerate(PAGES.items())
        ],
        [Command("Quit", window.close, "Ctrl+Q")],
    ]


def _build_chat_menu(window: MainWindow) -> list[list[Command]]:
    page = window.chat_page
    chats = window.app_context.chats.open_chats
    sidebar = page.sidebar
    changes = page.transcript.changes

    def require_chat_view(condition: Callable[[], object] = lambda: True) -> Callable[[], object]:
        return lambda: window.current_view == "chats" and condition()

    def wrap_sidebar_action(action: Callback) -> Callback:
        def run_action() -> None:
            window.show_view("chats")
            page.panes.show_pane("sidebar")
            action()

        return run_action

    def stop_turn() -> None:
        if current_page := window.conversation_page:
            current_page.stop_turn()

    has_stored_chat = require_chat_view(lambda: sidebar.current_chat)
    can_change_setup = require_chat_view(page.setup_bar.isEnabled)
    can_compose = require_chat_view(page.composer.isVisible)
    is_between_turns = require_chat_view(
        lambda: can_compose() and page.live_chat and not page.live_chat.pending_turn
    )
    return [
        [
            Command("Write a message", page.focus_composer, "Ctrl+L", can_compose),
            Command("Attach files…", page.attach_files, "Ctrl+Shift+O", can_compose),
            Command("Edit the last message", page.edit_last_message, is_enabled=is_between_turns),
            Command("Regenerate the reply", page.regenerate_last_reply, "Ctrl+R", is_between_turns),
            Command("Copy the last reply", page.copy_last_reply, "Ctrl+Shift+C", has_stored_chat),
        ],
        [
            Command(
                "Review file changes",
                page.review_changes,
                "Ctrl+Shift+R",
                require_chat_view(lambda: changes.turns),
            ),
            Command(
                "Undo file changes",
                page.undo_changes,
                is_enabled=require_chat_view(
                    lambda: changes.undoable_turns and not changes.disabled_reason
                ),
            ),
        ],
        [
            Command(
                "Stop",
                stop_turn,
                "Esc",
                lambda: (
                    window.current_view == "plugins"
                    or (window.live_chat and window.live_chat.pending_turn)
                ),
            ),
            Command(
                "Review the waiting approval",
                window.show_pending_approval,
                "Ctrl+Shift+A",
                lambda: any(live_chat.pending_approval for live_chat in chats.values()),
            ),
        ],
        [
            Command(
                "Choose the model…",
                page.setup_bar.open_model_menu,
                "Ctrl+Shift+M",
                can_change_setup,
            ),
            Command(
                "Choose the tools…",
                page.setup_bar.open_tool_picker,
                "Ctrl+Shift+T",
                can_change_setup,
            ),
            Command(
                "System prompt and sampling…",
                page.setup_bar.open_preset_dialog,
                "Ctrl+Shift+P",
                can_change_setup,
            ),
        ],
        [
            Command(
                "Rename the chat", wrap_sidebar_action(sidebar.rename_chat), "F2", has_stored_chat
            ),
            Command(
                "Pin the chat",
                sidebar.toggle_pin,
                is_enabled=has_stored_chat,
                is_checked=lambda: bool(sidebar.current_chat and sidebar.current_chat.is_pinned),
            ),
            Command(
                "Delete the chat",
                wrap_sidebar_action(sidebar.delete_chat),
                "Del",
                has_stored_chat,
                is_local=True,
            ),
            Command(
                "Undo the deletion",
                sidebar.undo_bar.undo_delete,
                is_enabled=lambda: sidebar.undo_bar.deleted_ids,
            ),
        ],
        [
            Command("Search the chats", wrap_sidebar_action(sidebar.focus_search), "Ctrl+Shift+F"),
            Command(
                "Previous chat",
                partial(sidebar.select_adjacent_chat, -1),
                "Ctrl+PgUp",
                require_chat_view(),
            ),
            Command(
                "Next chat",
                partial(sidebar.select_adjacent_chat, 1),
                "Ctrl+PgDown",
                require_chat_view(),
            ),
        ],
    ]


def _build_prompt_menu(window: MainWindow) -> list[list[Command]]:
    def create_global_command(
        name: str, action: Callable[[PluginPage], object], shortcut: str = ""
    ) -> Command:
        def run_action() -> None:
            window.show_view("plugins")
            action(window.plugin_page)

        return Command(name, run_action, shortcut, is_local=True)

    def create_editor_command(
        name: str, action: Callable[[PluginPage], object], shortcut: str = ""
    ) -> Command:
        is_enabled = partial(_is_editing, window)
        return Command(
            name, lambda: action(window.plugin_page), shortcut, is_enabled, is_local=True
        )

    return [
        [
            create_global_command(
                "New function…", lambda page: page.function_actions.show_create_dialog()
            ),
            create_global_command(
                "Open a folder of plugins…", lambda page: page.browser.browse_for_directory()
            ),
            create_global_command(
                "Go to a function", lambda page: page.browser.start_search(), "Ctrl+P"
            ),
        ],
        [
            create_editor_command(
                "Run the prompt", lambda page: page.runner.start_run(), "Ctrl+Return"
            )
        ],
        [
            create_editor_command(
                "Find in the prompt", lambda page: page.editor.find_bar.start_search(), "Ctrl+F"
            ),
            create_editor_command(
                "Replace",
                lambda page: page.editor.find_bar.start_search(with_replace=True),
                "Ctrl+H",
            ),
            create_editor_command(
                "Next problem", lambda page: page.editor.diagnostics_bar.select_next(), "F8"
            ),
        ],
    ]


def _build_view_menu(window: MainWindow) -> list[list[Command]]:
    app_context = window.app_context

    def create_view_command(name: str, shortcut: str) -> Command:
        show = partial(window.show_view, name)
        return Command(
            name.capitalize(), show, shortcut, is_checked=lambda: window.current_view == name
        )

    def create_pane_command(name: str, shortcut: str) -> Command:
        def toggle_pane() -> None:
            if page := window.conversation_page:
                page.panes.toggle_pane(name)

        def is_pane_visible() -> bool:
            page = window.conversation_page
            return page is not None and page.panes.is_visible(name)

        return Command(
            f"Show the {name}",
            toggle_pane,
            shortcut,
            lambda: window.conversation_page,
            is_pane_visible,
        )

    def create_theme_command(name: str) -> Command:
        return Command(
            f"Theme: {THEMES[name]}",
            lambda: app_context.change_settings(theme=name),
            is_checked=lambda: app_context.settings.theme == name,
        )

    return [
        [Command("Command palette…", window.open_palette, "Ctrl+K")],
        [
            create_view_command("chats", "Ctrl+1"),
            create_view_command("plugins", "Ctrl+2"),
            create_view_command("policy", "Ctrl+3"),
        ],
        [
            create_pane_command("sidebar", "Ctrl+B"),
            create_pane_command("trace", "Ctrl+J"),
            Command(
                "Filter the trace",
                _wrap_trace_action(window, TracePanel.focus_filter),
                "Ctrl+Shift+L",
                lambda: window.live_chat,
            ),
        ],
        [create_theme_command(name) for name in THEMES],
    ]


def _build_help_menu(window: MainWindow) -> list[list[Command]]:
    def show_shortcuts() -> None:
        help_dialogs.show_shortcuts(window, window.command_bar.commands)

    show_about_dialog = partial(help_dialogs.show_about_dialog, window, window.app_context.home)
    return [
        [
            Command("Keyboard shortcuts", show_shortcuts, "F1"),
            Command("About Hookbench", show_about_dialog),
        ]
    ]


def _wrap_trace_action(window: MainWindow, action: Callable[[TracePanel], None]) -> Callback:
    """Return a callback that shows a trace panel, where progress appears, and runs `action`."""

    def run_action() -> None:
        page = window.conversation_page
        if page is None:
            window.show_view("chats")
            page = window.chat_page
        page.panes.show_pane("trace")
        action(page.trace)

    return run_action


def _is_editing(window: MainWindow) -> bool:
    return window.current_view == "plugins" and window.plugin_page.editor.isVisible()
