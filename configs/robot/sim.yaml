# Our MuJoCo arm, for rehearsal.
name: sim
