"""What every other part builds on: masks, moments, parameters, seeds, notices and files."""
