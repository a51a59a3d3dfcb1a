"""What a table gets beside straight lines and independent rows with one Normal noise."""
