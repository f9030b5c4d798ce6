//! Commands, as the log stores them.

use hawser_state::command::*;

use super::{mirror, oneof};
use crate::{pb, stored};

mirror! { pb:
    Ended { id, exit }
}

mirror! { stored:
    Reserve { user }
    Submit { user, submission, queue, parent }
    SetQueues { queues, replaces }
    PruneQueues {}
    Admit { application }
    Warn { doomed, reprieved }
    Preempt { containers }
    Adjust { application, adjustment }
    FailAttempt { attempt, cause }
    AskResize { attempt, cursor, resizes }
    Grow { container }
    RenewToken { attempt, generation }
    Cleared { agent, applications }
    Kill { application, diagnostics }
    TrimHistory { keep }
    Register { attempt, endpoint }
    Amend { attempt, cursor, change }
    Acknowledge { attempt, cursor }
    Finish { attempt, status, diagnostics }
    ExpireMaster { attempt }
    Spot { node, locality }
    Place { attempt, key, spots }
    ExpireGrants { before }
    Agent { node, incarnation }
    Join { spec, store, replaces }
    Describe { agent, spec }
    Report { agent, started, ended }
    Reconcile { agent, held }
    Lose { agent }
    EditNodes { nodes, edit }
    Vacate { node }
    SetHosts { lists, within }
    EditLabels { added, removed }
    BeginMemberChange { change, after }
    EndMemberChange { number, undone }
    RaiseLevel { level }
    MoveClock { from }
    Examine { mark }
}

oneof!(
    Command,
    stored::Command,
    stored::command::Kind {
        Reserve,
        Submit,
        Kill,
        TrimHistory,
        Register,
        Amend,
        Acknowledge,
        Finish,
        ExpireMaster,
        Place,
        ExpireGrants,
        Join,
        Describe,
        Report,
        Reconcile,
        Lose,
        Adjust,
        FailAttempt,
        AskResize,
        Grow,
        RenewToken,
        Cleared,
        SetQueues,
        PruneQueues,
        ChangeService,
        Publish,
        Admit,
        Warn,
        Preempt,
        EditNodes,
        Vacate,
        SetHosts,
        EditLabels,
        Audited,
        BeginMemberChange,
        EndMemberChange,
        RaiseLevel,
        MoveClock,
        Examine
    }
);

oneof!(Adjustment, stored::Adjustment, stored::adjustment::Kind { Priority, Deadline, Queue, TrackingUrl });
