"""The parts of `monitor`: what moved, why, what that does to the decisions, and the page."""
