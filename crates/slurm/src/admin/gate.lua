-- BEGIN slotwise: written by `slotwise slurm setup`. It runs after the site's own rules, if any.
do
    local steered = @PARTITIONS@ -- by name; nil steers them all
    local daemon_uid = @UID@
    local licence = "@LICENCE@"
    local refuses_ungated = @REFUSE@
    local base_priority = @BASE_PRIORITY@ -- `scontrol top` cannot reorder jobs of priority 1
    local site_submit, site_modify = slurm_job_submit, slurm_job_modify

    local function is_steered(names, partitions)
        if not steered then return true end
        for name in string.gmatch(names or "", "[^,]+") do
            if steered[name] then return true end
        end
        for _, partition in pairs(names and {} or partitions) do
            if partition.flag_default == 1 and steered[partition.name] then return true end
        end
        return false
    end

    local function leave_ungated(kind, verdict)
        if not refuses_ungated then return verdict end
        slurm.log_user("This cluster does not accept %s.", kind)
        return slurm.ERROR
    end

    local function gate(job, licences, verdict)
        -- Slurm cannot add a licence to a choice of licences.
        if string.find(licences or "", "|", 1, true) then
            return leave_ungated("a choice of licenses (a|b)", verdict)
        end
        local items = {}
        for item in string.gmatch(licences or "", "[^,;]+") do
            if string.match(item, "^[^:=*]*") ~= licence then table.insert(items, item) end
        end
        table.insert(items, licence)
        job.licenses = table.concat(items, ",")
        return verdict
    end

    function slurm_job_submit(job, partitions, uid)
        local verdict = site_submit and site_submit(job, partitions, uid) or slurm.SUCCESS
        if base_priority and job.site_factor == slurm.NO_VAL then job.site_factor = base_priority end
        -- The first component of a heterogeneous job carries the gate for all of them.
        local offset = job.het_job_offset or slurm.NO_VAL
        if not is_steered(job.partition, partitions) or (offset > 0 and offset < slurm.NO_VAL) then
            return verdict
        elseif job.cron_job then
            -- Slurm refuses every update of such a job.
            return leave_ungated("scrontab jobs", verdict)
        elseif offset == 0 and (job.licenses or "") ~= "" then
            -- Opening the gate would copy the licences to every component.
            return leave_ungated("heterogeneous jobs with licenses", verdict)
        end
        return gate(job, job.licenses, verdict)
    end

    function slurm_job_modify(job, record, partitions, uid)
        local is_admin = uid == 0 or uid == daemon_uid
        -- Slotwise's updates all look like this, and a rule that refused one would strand a job.
        if is_admin and (job.admin_comment or job.licenses) then return slurm.SUCCESS end
        local verdict = site_modify and site_modify(job, record, partitions, uid) or slurm.SUCCESS
        -- A waiting job that was left to Slurm may be steered once it is changed.
        local is_left = record.job_state % 256 == 0
            and string.find(record.admin_comment or "", "slotwise: left to Slurm", 1, true)
        local may_escape = job.partition or job.licenses or is_left
        if may_escape and is_steered(job.partition or record.partition, partitions) then
            return gate(job, job.licenses or record.licenses, verdict)
        end
        return verdict
    end
end
-- END slotwise
