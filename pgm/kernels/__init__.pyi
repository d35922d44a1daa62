from . import m_steps as m_steps
