"""Cases from watching what a user's own program does."""
