"""What earlier releases stored must open in this one. Never regenerate a fixture: add the next format's beside it.

These tests use only the public interface and the stored files, so that no change within fbcc has to change them.
"""
