//! Assembles tool calls from deltas, in which the index, the id and the name may each be missing, repeated or wrong.

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, value::RawValue};

use crate::{
    Block, Call, Error, ReplyBuilder,
    providers::protocol::{
        codec::merge_json,
        lenient_json::{LenientField, read_arguments},
    },
};

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct CallDelta<'a> {
    index: Option<i64>,
    id: LenientField<'a>,
    function: Option<FunctionDelta<'a>>,
    extra_content: LenientField<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
pub(super) struct FunctionDelta<'a> {
    name: LenientField<'a>,
    arguments: Option<&'a RawValue>,
}

#[derive(Default)]
pub(super) struct CallAssembler {
    /// For each call, its `index` in the stream and its block index in the reply.
    open_calls: Vec<(Option<i64>, usize)>,
}

struct CallFragment<'a> {
    index: Option<i64>,
    id: &'a str,
    name: &'a str,
    arguments: &'a str,
}

enum FragmentKind {
    Continuation,
    /// A duplicate of the complete call, with the same id.
    Duplicate,
    NewCall,
}

impl CallAssembler {
    pub fn read_delta(&mut self, delta: &CallDelta<'_>, builder: &mut ReplyBuilder) -> Result<(), Error> {
        let empty_function = FunctionDelta::default();
        let FunctionDelta { name, arguments } = delta.function.as_ref().unwrap_or(&empty_function);
        let fragment = CallFragment {
            index: delta.index,
            id: delta.id.as_str(),
            name: name.as_str(),
            arguments: &read_arguments(*arguments)?,
        };
        let block_index = self.add_fragment(&fragment, builder)?;
        if let Some(extra @ Value::Object(fields)) = delta.extra_content.as_value() {
            builder.count_bytes(extra.to_string().len())?;
            if let Some(block) = builder.get_block_mut(block_index) {
                merge_json(&mut block.data_mut()["extra_content"], fields);
            }
        }
        Ok(())
    }

    pub fn read_legacy_function_call(
        &mut self,
        function: &FunctionDelta<'_>,
        builder: &mut ReplyBuilder,
    ) -> Result<(), Error> {
        let fragment = CallFragment {
            index: None,
            id: "",
            name: function.name.as_str(),
            arguments: &read_arguments(function.arguments)?,
        };
        if fragment.name.is_empty() && fragment.arguments.is_empty() {
            Ok(())
        } else {
            self.add_fragment(&fragment, builder).map(drop)
        }
    }

    fn add_fragment(&mut self, fragment: &CallFragment<'_>, builder: &mut ReplyBuilder) -> Result<usize, Error> {
        let get_call = |block_index: usize| {
            if let Some(Block::Call(call)) = builder.reply.blocks.get(block_index) { Some(call) } else { None }
        };
        let has_id = |block_index: usize| {
            !fragment.id.is_empty() && get_call(block_index).is_some_and(|call| call.id == fragment.id)
        };
        let candidates = || {
            self.open_calls
                .iter()
                .rev()
                .filter(|(index, _)| fragment.index.is_none() || *index == fragment.index)
                .map(|(_, block_index)| *block_index)
        };
        let matching_index = candidates().find(|block_index| has_id(*block_index)).or_else(|| candidates().next());
        let block_index = match matching_index
            .and_then(|block_index| Some((block_index, classify_fragment(get_call(block_index)?, fragment))))
        {
            Some((block_index, FragmentKind::Continuation)) => block_index,
            Some((block_index, FragmentKind::Duplicate)) => return Ok(block_index),
            Some((_, FragmentKind::NewCall)) | None => {
                let block_index = builder.push_block(Block::Call(Call::default()))?;
                self.open_calls.push((fragment.index, block_index));
                block_index
            }
        };
        let mut added_bytes = 0;
        if let Some(Block::Call(call)) = builder.get_block_mut(block_index) {
            for (field, value) in [(&mut call.id, fragment.id), (&mut call.name, fragment.name)]
                .into_iter()
                .filter(|(field, _)| field.is_empty())
            {
                field.push_str(value);
                added_bytes += value.len();
            }
        }
        builder.count_bytes(added_bytes)?;
        builder.append_to_block(block_index, fragment.arguments).map(|()| block_index)
    }
}

fn classify_fragment(call: &Call, fragment: &CallFragment<'_>) -> FragmentKind {
    if fragment.name.is_empty() || call.name.is_empty() {
        return FragmentKind::Continuation;
    }
    if fragment.name != call.name || (!fragment.id.is_empty() && !call.id.is_empty() && fragment.id != call.id) {
        return FragmentKind::NewCall;
    }
    // The JSON parse comes last because it is expensive, and some servers repeat the name in every fragment.
    let may_start_call = fragment.arguments.starts_with('{')
        || (fragment.arguments.is_empty() && fragment.id.is_empty() && fragment.index.is_none());
    let follows_complete_call = may_start_call
        && call.arguments.trim_end().ends_with('}')
        && serde_json::from_str::<IgnoredAny>(&call.arguments).is_ok();
    match follows_complete_call {
        false => FragmentKind::Continuation,
        true if !fragment.id.is_empty() && fragment.arguments == call.arguments => FragmentKind::Duplicate,
        true => FragmentKind::NewCall,
    }
}
