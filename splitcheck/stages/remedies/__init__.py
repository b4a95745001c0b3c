"""What a user can change, and the one search that applies changes and asks the stages whether they helped."""
