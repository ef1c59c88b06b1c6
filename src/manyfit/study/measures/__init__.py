"""From estimates to summaries that merge, and from those to performance measures."""
