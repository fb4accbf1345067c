"""Experimental design: the tasks of a stated-choice survey, before any answer exists."""
