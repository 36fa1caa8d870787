"""What is done with builds."""
