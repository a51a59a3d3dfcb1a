"""From a user's table to standardised numbers, and the record that leads back to names and units.

An *input* is a column that the user passed. It becomes one or more *terms*, which are numbers: its
value, a flag for its missing cells, or an indicator for each level of a category.
"""
