"""The Tests tab: the result grid, the case details and the dialogs."""
