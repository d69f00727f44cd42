"""What is learnt about a run after it ends: judge probes, people's labels and errata."""
