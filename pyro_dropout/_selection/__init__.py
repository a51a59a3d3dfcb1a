"""Which masks matter: the decisions and the sets that follow from their posterior."""
