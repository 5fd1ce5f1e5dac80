# The task's expert, as a stand-in for a person.
name: scripted
