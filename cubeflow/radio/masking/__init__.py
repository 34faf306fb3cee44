"""From a search's peaks to the masks of its sources."""
