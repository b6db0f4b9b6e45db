from .session import ReviewSession as ReviewSession
from .storage import load_session as load_session
from .storage import save_pins as save_pins
from .storage import save_session as save_session
from .summary import count_events as count_events
