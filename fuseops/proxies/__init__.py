"""What a traced function holds in place of real values, and the containers that those pass through."""
