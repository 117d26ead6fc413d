"""Running a trace again through the turn loop, with no model, tool or person."""
