"""TrainerMon, for any framework. docs/monitor.md is its manual."""
