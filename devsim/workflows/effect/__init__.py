"""The `effect` experiment. ``workflow`` joins its design, trials, scores and plot."""
