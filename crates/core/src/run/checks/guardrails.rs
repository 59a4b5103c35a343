//! Applies guardrails at the input, tool and output stages, and checks the run's input.

use crate::{
    Code, Error, Event, Guardrail, Message, Stage, TextCheck, Verdict,
    journal::entry::{CallKey, Entry},
    run::driver::Driver,
};

impl Driver<'_> {
    pub(crate) async fn check_input(&self, message: &Message) -> Result<(), Error> {
        let guardrails = &self.initial_agent.config().checks.input_guardrails;
        if !guardrails.is_empty() && matches!(message, Message::User(_)) {
            let input = TextCheck { run: self.build_context(), text: message.to_text().into() };
            if let Some(reason) = self.apply_guardrails(guardrails, &input, Stage::Input, None).await {
                return Err(Error::new(Code::GuardrailBlocked, reason));
            }
        }
        self.append_entry(Entry::InputAccepted);
        Ok(())
    }

    /// Applies `guardrails` to `input` in order, and returns the reason of the first one that blocks.
    pub(crate) async fn apply_guardrails<I: Clone>(
        &self,
        guardrails: &[Guardrail<I>],
        input: &I,
        stage: Stage,
        call: Option<CallKey>,
    ) -> Option<String> {
        for Guardrail { name, check } in guardrails {
            let block_reason = match check.call(input.clone()).await {
                Ok(Verdict::Pass) => None,
                Ok(Verdict::Block(reason)) => Some(reason),
                Err(error) => Some(format!("The guardrail `{name}` failed: {error}")),
            };
            self.append_entry(Entry::GuardrailDecided {
                stage,
                call,
                name: name.clone(),
                block_reason: block_reason.clone(),
            });
            if let Some(error) = block_reason {
                let tool = call.and_then(|key| Some(self.state.lock().find_call(key)?.name.clone()));
                self.events.emit(Event::GuardrailBlocked { stage, error: error.clone(), tool });
                return Some(error);
            }
        }
        None
    }
}
