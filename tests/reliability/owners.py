"""`projects` imports it from here."""

from tests.support.owners import Owner as Owner
