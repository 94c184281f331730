"""What every door that holds a conversation needs: slash commands, and letters that wait."""
