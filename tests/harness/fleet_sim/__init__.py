"""The fleet simulation: days of trouble on a simulated clock, checked against central's answers."""
