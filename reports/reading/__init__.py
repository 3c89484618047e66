"""Reading results files into runs, and runs into the columns of a report."""
