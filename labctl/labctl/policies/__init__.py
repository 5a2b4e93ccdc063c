"""From the policy that a user names to one that can be played."""
