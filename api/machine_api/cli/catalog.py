"""This lists every command under its heading in the help. One that only starts a job is just its request model."""

HEADINGS = {
    "Start here": {
        "init": ("cli.commands.workspace:init", "Make a workspace with the shipped machines."),
        "new": ("cli.commands.workspace:new", "Start a machine, or a child of one."),
        "run": ("cli.commands.runs:run", "Run a machine on one input."),
        "suite": ("operations.suite:RunSuite", "Run and grade cases × trials."),
        "propose": ("operations.gate:Propose", "Put a change through the gate."),
    },
    "Machines": {
        "list": ("cli.commands.workspace:list_machines", "List the machines."),
        "tree": ("cli.commands.workspace:tree", "Show what each machine inherits and adds."),
        "converse": ("cli.commands.runs:converse", "Let a machine talk with its counterpart."),
        "doctor": ("cli.commands.workspace:doctor", "Check the set-up."),
        "prices": ("cli.commands.ledger:prices", "Show the known prices, and where each is from."),
    },
    "Runs and grading": {
        "runs": ("cli.commands.runs:runs", "List runs."),
        "show": ("cli.commands.runs:show", "Show one run whole."),
        "explain": ("cli.commands.explain:explain", "Group a suite's failed runs by cause, or ask about its runs."),
        "eval": ("cli.commands.runs:evaluate", "Grade a stored run by the present rubric."),
        "mark": ("cli.commands.runs:mark", "Mark a run good or bad, correct it, or take a mark back."),
        "trace": ("cli.commands.runs:trace", "Export a run or a job as DSH or ATIF."),
        "grade": ("operations.grading:Regrade", "Bring stored runs up to the present rubric."),
        "agree": ("operations.grading:Agree", "Measure how well a grader agrees with another, or with people."),
        "cases": ("cli.commands.workspace:CASES", "Add cases from a model, from runs or from git history."),
        "check-cases": ("operations.cases:CheckCases", "Find the cases that cannot tell a good run from a bad one."),
    },
    "Experiments": {
        "matrix": ("operations.suite:RunMatrix", "Run models, agents or instructions on the same cases."),
        "diff": ("cli.commands.jobs:diff", "Pair two stored suites, case by case."),
        "results": ("cli.commands.jobs:results", "Write a job's runs to a file, or slice its score."),
    },
    "Improving": {
        "compare": ("operations.gate:Compare", "Compare the working tree with a git revision."),
        "optimize": ("operations.optimize:Optimize", "Have a model rewrite the instructions."),
        "export": ("cli.commands.improve:export", "Write good runs as training data."),
        "train": ("operations.train:Train", "Fine-tune on a machine's good runs, and measure the result."),
        "finetune": ("operations.train:Finetune", "Fine-tune a model on a given file."),
        "specialize": ("operations.specialize:Specialize", "Have a model write a child machine with checked cases."),
        "approve": ("cli.commands.workspace:approve", "Read a model-written machine's code, and let it be used."),
        "evolve": ("operations.evolve:Evolve", "Search over a machine's agent loop."),
        "archive": ("cli.commands.improve:archive", "Show every loop that was tried."),
    },
    "Versions": {
        "versions": ("cli.commands.versions:versions", "List a machine's versions and pending candidates."),
        "commit": ("cli.commands.versions:commit", "Make a candidate the live version."),
        "revert": ("cli.commands.versions:revert", "Go back one version, or to any."),
        "checkout": ("cli.commands.versions:checkout", "Write the live version into the working tree."),
    },
    "Jobs": {
        "jobs": ("cli.commands.jobs:jobs", "List jobs."),
        "status": ("cli.commands.jobs:status", "Show the queues and what is running, or one job."),
        "watch": ("cli.commands.jobs:watch", "Follow a job, then show its result."),
        "pause": ("cli.commands.jobs:pause", "Hold a job until it is resumed."),
        "cancel": ("cli.commands.jobs:cancel", "Stop a job."),
        "resume": ("operations.jobs:Resume", "Go on with a job, and retry what errored."),
        "schedule": ("cli.commands.team:SCHEDULE", "Run a suite of the live version on a cron line."),
        "notify": ("cli.commands.team:NOTIFY", "Say where the team hears of jobs, candidates and budgets."),
    },
    "Money and members": {
        "ledger": ("cli.commands.ledger:ledger", "Show what was spent, reserved and is left."),
        "budget": ("cli.commands.ledger:BUDGET", "Limit what the team or a member may spend."),
        "members": ("cli.commands.team:MEMBERS", "Add, list and revoke members, and rotate their tokens."),
        "rate-limit": ("cli.commands.team:RATE_LIMIT", "Limit the calls to a provider or a model."),
    },
    "Servers": {
        "dashboard": ("cli.commands.servers:dashboard", "Serve the dashboard over the embedded store."),
        "up": ("cli.commands.servers:up", "Start Redis, workers, the API and Flower on this host."),
        "serve": ("cli.commands.servers:serve", "Serve a team's API."),
        "worker": ("cli.commands.servers:worker", "Take tasks from the queues."),
        "workers": ("cli.commands.team:workers", "List workers and queues."),
        "flower": ("cli.commands.servers:flower", "Serve Flower, to watch workers and tasks."),
        "prune": ("cli.commands.team:prune", "Drop old events, trajectories and finished tasks."),
    },
}

COMMANDS = {name: command for commands in HEADINGS.values() for name, command in commands.items()}
