"""Linear fits that resist outlying responses."""
