"""What the debuggers of all frameworks share."""
