"""The Streamlit app. Start it with `recallboard dashboard`; nothing here is a public interface."""
