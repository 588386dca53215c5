"""What the API, the console, the command line and the scheduler all call."""
