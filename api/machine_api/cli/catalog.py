"""Every command, under its heading in the help: where it is under `commands/`, and what it does."""

HEADINGS = {
    "Start here": {
        "init": ("workspace:init", "Make a workspace with the shipped machines."),
        "new": ("workspace:new", "Start a machine, or a child of one."),
        "run": ("runs:run", "Run a machine on one input."),
        "suite": ("suite:suite", "Run and grade cases × trials."),
        "propose": ("compare:propose", "Put a change through the gate."),
    },
    "Machines": {
        "list": ("workspace:list_machines", "List the machines."),
        "tree": ("workspace:tree", "Show what each machine inherits and adds."),
        "converse": ("converse:converse", "Let a machine talk with its counterpart."),
        "doctor": ("doctor:doctor", "Check the set-up."),
        "prices": ("prices:prices", "Show the known prices, and where each is from."),
    },
    "Runs and grading": {
        "runs": ("runs:runs", "List runs."),
        "show": ("runs:show", "Show one run whole."),
        "eval": ("runs:evaluate", "Grade a stored run by the present rubric."),
        "mark": ("runs:mark", "Mark a run good or bad, correct it, or take a mark back."),
        "trace": ("trace:trace", "Export a run or a job as DSH or ATIF."),
        "grade": ("grading:grade", "Bring stored runs up to the present rubric."),
        "agree": ("grading:agree", "Set a grader against another, or against people's marks."),
        "cases": ("cases:CASES", "Add cases: have a model draft them, or make them from runs or git history."),
        "check-cases": ("cases:check_cases", "Find the cases that cannot tell a good run from a bad one."),
    },
    "Experiments": {
        "matrix": ("experiments:matrix", "Run models × instructions on the same cases."),
        "diff": ("experiments:diff", "Pair two stored suites, case by case."),
        "results": ("experiments:results", "Write a job's runs to a file, or slice its score."),
    },
    "Improving": {
        "compare": ("compare:compare", "Set the working tree against a git revision."),
        "optimize": ("optimize:optimize", "Have a model rewrite the instructions."),
        "export": ("export:export", "Write good runs as training data."),
        "train": ("train:train", "Fine-tune on a machine's good runs, and measure the result."),
        "finetune": ("train:finetune", "Fine-tune a model on a given file."),
        "specialize": ("specialize:specialize", "Have a model write a child machine with checked cases."),
        "approve": ("specialize:approve", "Read a model-written machine's code, and let it be used."),
        "evolve": ("evolve:evolve", "Search over a machine's agent loop."),
        "archive": ("evolve:archive", "Show every loop that was tried."),
    },
    "Versions": {
        "versions": ("versions:versions", "List a machine's versions and pending candidates."),
        "commit": ("versions:commit", "Make a candidate the live version."),
        "revert": ("versions:revert", "Go back one version, or to any."),
        "checkout": ("versions:checkout", "Write the live version into the working tree."),
    },
    "Jobs": {
        "jobs": ("jobs:jobs", "List jobs."),
        "status": ("jobs:status", "Show the queues and what is running, or one job."),
        "watch": ("jobs:watch", "Follow a job, then show its result."),
        "pause": ("jobs:pause", "Hold a job until it is resumed."),
        "cancel": ("jobs:cancel", "Stop a job."),
        "resume": ("jobs:resume", "Go on with a job, and retry what errored."),
        "schedule": ("unattended:SCHEDULE", "Run a suite of the live version on a cron line."),
        "notify": ("unattended:NOTIFY", "Say where the team hears of jobs, candidates and budgets."),
    },
    "Money and members": {
        "ledger": ("ledger:ledger", "Show what was spent, reserved and is left."),
        "budget": ("ledger:BUDGET", "Limit what the team or a member may spend."),
        "members": ("team:MEMBERS", "Add, list and revoke members, and rotate their tokens."),
        "rate-limit": ("team:RATE_LIMIT", "Limit the calls to a provider or a model."),
    },
    "Servers": {
        "dashboard": ("dashboard:dashboard", "Serve the dashboard over the embedded store."),
        "up": ("servers:up", "Start Redis, workers, the API and Flower on this host."),
        "serve": ("servers:serve", "Serve a team's API."),
        "worker": ("servers:worker", "Take tasks from the queues."),
        "workers": ("team:workers", "List workers and queues."),
        "flower": ("servers:flower", "Serve Flower, to watch workers and tasks."),
        "prune": ("team:prune", "Drop old events, trajectories and finished tasks."),
    },
}

COMMANDS = {name: command for commands in HEADINGS.values() for name, command in commands.items()}
