"""The script that Streamlit runs for every interaction."""

from recallboard_dashboard.shell import show_app

show_app()
