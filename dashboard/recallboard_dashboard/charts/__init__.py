"""Plotly figures of numbers that the store has computed."""
