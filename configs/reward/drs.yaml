# DrS: the task's own success, and a dense reward that is learned for each of its stages.
name: drs
