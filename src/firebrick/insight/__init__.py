"""What data and traffic are doing, and what to change: sampling, heat maps, the doctor and splitting by load."""
