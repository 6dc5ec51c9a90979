"""What every layer takes from the user: options, checked as they are declared, and the seed."""
